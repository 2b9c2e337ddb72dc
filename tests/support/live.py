"""A shell that stays open in a sandbox."""


def live(project):
    """Call the result with a shell line, to run that in one program which stays."""
    process = project.start("run", "sh")

    def ask(line):
        process.stdin.write(f'echo "$({line} 2>&1)" | tr "\\n" " "; echo\n')
        process.stdin.flush()
        return process.stdout.readline().strip()

    assert ask("echo up") == "up"
    ask.process = process
    return ask

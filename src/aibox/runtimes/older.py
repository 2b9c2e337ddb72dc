"""What earlier versions of aibox left in a runtime. They ran on Docker alone, so by default it is nothing."""


class Older:
    def users(self) -> list[str]:
        """The running containers that have the store mounted, and that this aibox did not make."""
        return []

    def volumes(self) -> list[str]:
        """v1's volumes, each a Claude config folder."""
        return []

    def stop_command(self, users: list[str]) -> str:
        return ""

    def clean_up_commands(self) -> list[str]:
        """What would delete all that v1 left. It is for the user to run."""
        return []

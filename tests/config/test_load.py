import pytest

from aibox.config import change, load
from aibox.config.folders import Folders
from aibox.core.arguments import parse
from aibox.core.errors import AiboxError


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "AIBOX_CONFIG": str(tmp_path / "config.toml")})
    return Folders.find()


def read(folders, project="/nowhere", *options):
    return load.load(folders, project, parse(list(options)).options)


def test_later_layers_win(folders, monkeypatch, tmp_path):
    folders.config_file.write_text(
        'node_version = 22\nproxy_port = 82\nmemory = "1g"\ncpus = 1\nnet = "none"\n'
        'env = { A = "top", B = "top" }\n'
        '[projects."~/shop"]\nmemory = "2g"\ncpus = 2\nenv = { B = "shop" }\n'
    )
    monkeypatch.setenv("AIBOX_CPUS", "3")
    monkeypatch.setenv("AIBOX_PACKAGES", "htop, tree")
    config = read(folders, str(tmp_path.resolve() / "shop"), "--net", "open")
    settings = config.settings
    assert (settings.node_version, settings.proxy_port, settings.memory, settings.cpus) == (22, 82, "2g", 3)
    assert (settings.net, settings.packages) == ("open", ("htop", "tree"))
    assert settings.env == {"A": "top", "B": "shop"}
    assert [config.origins[key] for key in ("memory", "cpus", "net")] == [
        '[projects."~/shop"]',
        "AIBOX_CPUS",
        "--net",
    ]
    assert read(folders).settings.memory == "1g"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(folders, encoding):
    folders.config_file.write_bytes('cpus = 2\r\nenv = { NAME = "Zoë" }\r\n'.encode(encoding))
    assert read(folders).settings.env == {"NAME": "Zoë"}


@pytest.mark.parametrize("name", ["config.toml", "Dockerfile.extra"])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [("cp1252", "line 2: this is not UTF-8"), ("utf-16-le", "is not text"), ("utf-32", "is not text")],
)
def test_a_file_in_another_encoding_is_refused_and_never_misread(folders, name, encoding, words):
    text = "#\n# Zoë\n" if encoding == "cp1252" else "# plain\n"
    folders.config_file.with_name(name).write_bytes(text.encode(encoding))
    with pytest.raises(AiboxError, match=f"{name}.*{words}"):
        read(folders)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('cpus = 1\n# memroy = 1\nmemroy = "1g"', "line 3: there is no setting memroy. Did you mean memory?"),
        ('cpus = 1\n[projects."/a"]\n\ncpus = "many"', "line 4: cpus should be a number"),
        ("cpus = 1\nmemory = 8g", "line 2"),
        ("memory = 8", "with its unit"),
        ("cpus = true", "should be a number"),
        ('packages = "htop"', "should be a list"),
        ('packages = ["a; rm -rf /"]', "one apt package"),
        ('logins = ["cluade"]', "Did you mean claude?"),
        ('[env]\nA = "1"\n"B C" = "2"', "line 3"),
        ("[projects.shop]\ncpus = 1", "line 1: projects.shop should be a table that is named by a full path"),
        ("#" * 2**20 + "\n", "larger than 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_explained(folders, text, words):
    folders.config_file.write_text(text)
    with pytest.raises(AiboxError) as caught:
        read(folders)
    assert words in caught.value.message


@pytest.mark.parametrize(
    ("line", "slip"),
    [
        ("memory = 8g", "Text needs quotes"),
        ("hide = [.env]", "Text needs quotes"),
        ("net: none", "Write it as key ="),
        ("inject_keys=True", "Write true or false"),
        ("net = \u201cnone\u201d", "straight quotes"),
        ('net =\xa0"none"', "no-break space"),
        ("```toml", "Leave out the ```"),
        ("cpus = 2", "set twice"),
        ('hide = ["a" "b"]', "Mend it"),
    ],
)
def test_a_line_that_is_not_toml_is_shown_with_its_slip(folders, line, slip):
    folders.config_file.write_text(f"cpus = 1\n{line}\n")
    with pytest.raises(AiboxError) as caught:
        read(folders)
    assert caught.value.log == line
    assert slip in caught.value.hint.partition(". ")[0] + "."


def test_home_may_be_written_as_in_a_shell(folders):
    folders.config_file.write_text('backup_dir = "${HOME}/b"\nclaude_dirs = ["$HOME", "$HOMELY"]')
    settings = read(folders).settings
    assert (settings.backup_dir, settings.claude_dirs) == ("~/b", ("~", "$HOMELY"))


def test_a_change_keeps_comments_and_finds_the_projects_table(folders, tmp_path):
    folders.config_file.write_text('# mine\ncpus = 1 # slow\n\n[projects."~/shop"]\ncpus = 2\n')
    shop = str(tmp_path.resolve() / "shop")
    change.set_value(folders, "memory", "1g", None)
    change.set_value(folders, "env.DEBUG", "1", shop)
    change.set_value(folders, "cpus", None, shop)
    text = folders.config_file.read_text()
    assert text.startswith("# mine\ncpus = 1 # slow\n")
    assert shop not in text
    settings = read(folders, shop).settings
    assert (settings.cpus, settings.memory, settings.env) == (1, "1g", {"DEBUG": "1"})

    with pytest.raises(AiboxError):
        change.set_value(folders, "cpus", "many", None)
    assert folders.config_file.read_text() == text


def test_an_error_does_not_quote_a_variables_value(offline):
    offline.configure('env = { API_KEY = ["secret-1"] }')
    refused = offline.aibox("config", "get", "cpus", code=1).stderr
    assert "env.API_KEY" in refused and "secret-1" not in refused


def test_a_value_that_was_good_excuses_none_that_only_equals_it(folders):
    for _ in range(2):
        folders.config_file.write_text('cpus = 1.0\nhost_ports = [80]\nenv = { A = 1 }\nhide = ["a"]\n')
        settings = read(folders).settings
        assert (settings.cpus, settings.host_ports, settings.env) == (1, (80,), {"A": "1"})
    for line in ("cpus = true", "pids = 1.0", "host_ports = [80, 1]", 'packages = ["a"]'):
        folders.config_file.write_text(line)
        with pytest.raises(AiboxError, match="line 1"):
            read(folders)

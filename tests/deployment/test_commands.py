"""What `fednode broker` writes, and what it refuses to."""

import pickle
import shutil

import pytest

from fednode.errors import UsageError
from fednode.mqtt.access import resolve
from fednode.mqtt.credentials import pem_of


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_only_the_owner_can_read_any_file(kit):
    kit.init(nodes=2).broker("add-node", "0-1")
    kit.broker("add-site", "north", "--host", "north.example")
    keys = [file for file, text in contents(kit.folder).items() if b"PRIVATE KEY" in text]
    assert len(keys) == 6
    assert {file.stat().st_mode & 0o777 for file in contents(kit.folder)} == {0o600}


def test_running_the_commands_again_changes_nothing(kit):
    kit.init(nodes=3).broker("add-node", "0-2")
    kit.broker("revoke", 2)
    (kit.folder / "sites/main/conf.d/mine.conf").write_text("memory_limit 500000000\n")
    before = contents(kit.folder)
    kit.broker("init", kit.config)
    kit.broker("add-node", "0,1")
    assert contents(kit.folder) == before


def test_a_new_host_and_new_settings_reach_the_credentials_and_keep_their_keys(kit):
    kit.init(mode="decentralized", nodes=4).broker("add-node", 0)
    key, authority = pem_of(kit.file(0)), (kit.folder / "authority.pem").read_bytes()
    kit.broker("init", kit.config, "--host", "Broker.example", "--host", "::1", "--set", "rounds=7")
    access = resolve(credentials=kit.file(0))
    assert str(access.broker) == f"mqtts://broker.example:{kit.port} or mqtts://[::1]:{kit.port}"
    assert (access.identity.settings["rounds"], access.identity.settings["learner"]) == (7, "(own)")
    assert (pem_of(kit.file(0)), (kit.folder / "authority.pem").read_bytes()) == (key, authority)
    assert pickle.loads(pickle.dumps(access.broker)) == access.broker


@pytest.mark.parametrize(
    "name", ["a/b", "+", "#", "..", "a b", "a\ntopic readwrite #", "%u", "$SYS", "é", "x" * 65, ""]
)
def test_a_name_that_is_unsafe_in_a_topic_a_file_or_a_rule_is_refused(kit, name):
    kit.init(nodes="open")
    before = contents(kit.folder)
    for arguments in (
        ("add-node", name),
        ("add-node", name, "--role", "observer"),
        ("add-node", "fine", "--together", name),
        ("add-site", name, "--host", "north.example"),
    ):
        with pytest.raises(UsageError, match="cannot be a name"):
            kit.broker(*arguments)
    assert contents(kit.folder) == before


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("add-node all", "reserved"),
        ("add-node coordinator", "--role coordinator"),
        ("add-node", "name the nodes"),
        ("add-node shed", "not one of the nodes"),
        ("add-node Barn --role observer", "letter case"),
        ("add-node barn --role observer", "another role"),
        ("add-node barn silo --together yard", "credentials of 'barn' already"),
        ("add-node silo --site nroth", "did you mean 'north'"),
        ("add-node --role coordinator --site north", "uses the main broker"),
        ("add-node silo --name other", "there are farm"),
        ("add-node silo --dir elsewhere", "holds no deployment"),
        ("revoke silo", "has no credentials"),
        ("revoke --site main", "no bridged site"),
        ("add-site main --host a.example", "first broker"),
        ("add-site north --host a.example --standby", "without --standby"),
        ("init farm.yaml --host mqtts://a.example", "without scheme or port"),
        ("init farm.yaml --host a.example:8883", "without scheme or port"),
        ("init farm.yaml --host 0.0.0.0", "devices can dial"),
        ("init farm.yaml --set name=a/b", "cannot be a name"),
        ("init farm.yaml --dir .", "holds other files"),
        ("serve --dir elsewhere", "holds no broker's files"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(kit, arguments, named):
    kit.init(nodes=["barn", "silo"]).broker("add-node", "barn")
    kit.broker("add-site", "north", "--host", "north.example")
    before = contents(kit.lab.folder)
    with pytest.raises(UsageError, match=named):
        kit.broker(*arguments.split())
    assert contents(kit.lab.folder) == before


@pytest.mark.parametrize("file", ["authority.pem", "register.json"])
def test_a_damaged_deployment_is_never_replaced(kit, file):
    kit.init()
    (kit.folder / file).write_text("{")
    with pytest.raises(UsageError, match="restore it"):
        kit.broker("init", kit.config)
    assert (kit.folder / file).read_text() == "{"


def test_credentials_that_were_moved_to_the_device_stay_good(kit):
    kit.init().broker("add-node", 0)
    rules = (kit.folder / "sites/main/acl").read_text()
    kit.file(0).unlink()
    with pytest.raises(UsageError, match="revoke them first"):
        kit.broker("add-node", 0)
    assert (kit.folder / "sites/main/acl").read_text() == rules


def test_credentials_survive_a_windows_editor_and_damage_is_named(kit):
    kit.init().broker("add-node", 0)
    text, copy = kit.file(0).read_text(), kit.lab.folder / "copy.pem"
    copy.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert resolve(credentials=copy).identity == resolve(credentials=kit.file(0)).identity
    for damaged, named in (
        (text[:-200], "cut short"),
        (text.replace("format: 1", "format: 2"), "upgrade"),
        (pem_of(kit.file(0)), "not a credentials file"),
        (text.replace("settings: {}", "settings: {learner: 'evil.py:make'}"), "names code"),
    ):
        copy.write_text(damaged)
        with pytest.raises(UsageError, match=named):
            resolve(credentials=copy)


def test_credentials_bind_the_role_the_node_and_the_federation(kit):
    kit.init().broker("add-node", "0-4", "--together", "rack")
    access = resolve(credentials=shutil.copy(kit.file("rack"), kit.lab.folder))
    assert (access.choose_nodes(), access.choose_nodes("3-4")) == (tuple("01234"), ("3", "4"))
    assert access.layers(None, [{"seed": 1}]) == [{"name": "farm"}, {"seed": 1}]
    with pytest.raises(UsageError, match="not '5'"):
        access.choose_nodes("4-5")
    with pytest.raises(UsageError, match="--role coordinator"):
        access.require("coordinator")
    with pytest.raises(UsageError, match="for federation 'farm', not 'digits'"):
        access.layers("digits", [])
    assert access.layers("digits", [{"name": "farm"}])[-1] == {"name": "farm"}

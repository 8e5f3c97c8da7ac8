"""What crosses a bridge."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from fednode.mqtt.private_broker import free_port
from fednode.mqtt.provision import serving
from tests.deployment.kit import simulated
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


def test_a_global_model_crosses_the_slow_link_once_for_all_the_nodes_of_a_site(kit, lab):
    rounds, toy = 2, {"size": 100_000}
    kit.init(nodes=8, rounds=rounds, codec="none").broker("add-node", "--role", "coordinator")
    kit.broker("add-site", "north", "--host", "127.0.0.1", "--port", free_port())
    kit.broker("add-node", "0-3", "--together", "near")
    kit.broker("add-node", "4-7", "--together", "far", "--site", "north")
    link, conf = Proxy(kit.port, mbit=40), kit.folder / "sites/north/mosquitto.conf"
    conf.write_text(conf.read_text().replace(f"127.0.0.1:{kit.port}", link.url.removeprefix("mqtt://")))
    try:
        kit.serve()
        kit.serve("north")
        processes = [kit.coordinator(toy=toy), kit.join("near", toy=toy), kit.join("far", toy=toy)]
        assert len({process.wait().sha for process in processes}) == 1
    finally:
        link.close()
    models = {direction: count / 400_000 for direction, count in link.bytes.items()}
    assert rounds + 1 <= models["down"] < rounds + 1.5  # The final model comes too.
    assert 4 * rounds <= models["up"] < 4 * rounds + 0.5


def test_a_ring_of_peers_spans_two_sites(kit, lab):
    kit.init(mode="decentralized", nodes=6, rounds=3).broker("add-node", "0-2", "--together", "near")
    kit.broker("add-site", "north", "--host", "127.0.0.1", "--port", free_port())
    kit.broker("add-node", "3-5", "--together", "far", "--site", "north")
    carried = (kit.folder / "sites/north/mosquitto.conf").read_text()
    assert ["/3/all/" in carried, "/4/all/" in carried, "/1/" in carried] == [True, False, False]
    kit.serve()
    kit.serve("north")
    near, far = kit.join("near"), kit.join("far")
    expected = simulated(lab, kit.config)
    np.testing.assert_array_equal(near.wait().model("nodes/2")["w"], expected.model("nodes/2")["w"])
    np.testing.assert_array_equal(far.wait().model("nodes/4")["w"], expected.model("nodes/4")["w"])


def test_a_revoked_site_is_shut_out_and_its_new_folder_is_let_in(kit, lab):
    kit.init().broker("add-site", "north", "--host", "127.0.0.1", "--port", free_port())
    kit.broker("add-node", 0, "--site", "north")
    shutil.copytree(kit.folder / "sites/north", kit.folder / "sites/stolen")
    kit.broker("revoke", "--site", "north")
    main = kit.serve()
    stolen = kit.serve("stolen")
    main.says("certificate verify failed")
    assert "u'north@" not in main.output
    stolen.popen.terminate()
    stolen.wait(130)
    kit.serve("north")
    main.says("u'north@")


def test_a_sites_broker_that_hangs_is_restarted(kit, monkeypatch):
    monkeypatch.setattr(serving, "PULSE_SECONDS", 1)
    kit.init().broker("add-site", "spare", "--host", "127.0.0.1", "--port", free_port(), "--standby")
    folder = kit.folder / "sites/spare"

    def listening_broker():
        ours = [child for child in psutil.process_iter(["cwd"]) if child.info["cwd"] == str(folder)]
        return next((child for child in ours if any(c.status == "LISTEN" for c in child.net_connections())), None)

    def stop_serving(notice):
        raise InterruptedError(notice)

    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serving.serve, folder, stop_serving)
        wait_until(listening_broker).suspend()
        with pytest.raises(InterruptedError, match="no longer answers, so it restarts"):
            served.result(30)
    assert listening_broker() is None

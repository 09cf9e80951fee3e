import pytest
from playwright.sync_api import expect

from tests.page.reciter import GREETING
from tests.support.cluster import RayCluster
from tests.support.server import Server


@pytest.fixture(scope="module")
def cluster():
    with RayCluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def server(tmp_path_factory, reciter, cluster):
    with Server(tmp_path_factory.mktemp("data"), reciter, environment=cluster.environment) as server:
        yield server


def test_a_model_is_moved_to_a_cluster_and_its_replicas_are_shown(tab, cluster):
    tab.go("/models").button("Options", tab.page.get_by_role("region", name="Loaded model")).click()
    tab.dialog.get_by_text("Several machines").click()
    tab.dialog.get_by_label("Ray cluster").fill(f" {cluster.address} ")
    tab.dialog.get_by_label("Replicas").fill("2")
    tab.button("Apply").click()
    tab.link("Status").click()
    replicas = tab.page.get_by_role("region", name="Replica")
    expect(replicas).to_contain_text(["StateReadyMachine127.0.0.1"] * 2)

    cluster.end_machine(cluster.machines[-1])
    expect(replicas.filter(has_text="Waiting for one")).to_contain_text("The replica on 127.0.0.1 died")
    expect(tab.go().ask("Hello")).to_contain_text(GREETING)

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from vqalab import InputError
from vqalab.cluster.hardware import Allocation, Node
from vqalab.study.schema import Resources


@pytest.fixture
def config():
    return YAML(typ="safe").load(Path(__file__).parents[2] / "cluster.yaml")


def test_it_fits_rays_schema_and_opens_no_port(config):
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(config))
    assert "security_group" not in config["provider"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_gpus_that_an_autoscaler_can_add_count(config):
    from vqalab.cluster.nodes import launcher_nodes

    nodes = launcher_nodes(config)
    assert nodes == [Node(8, 0), *[Node(16, 1)] * 8]
    assert Allocation.of(Resources(workers=4), nodes) == Allocation(4, 8, 1, slots=2)
    with pytest.raises(InputError, match="do not fit"):
        Allocation.of(Resources(workers=9), nodes)
    assert Allocation.of(Resources(gpus=1, grows_to=6), nodes[:1]).slots == 6

"""Ray's provider of nodes on one machine, for the autoscaler to import."""

import uuid
from functools import partial
from unittest import mock

from ray._private import parameter
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """Each node unpacks a job into a folder of its own, or it would replace that of the others."""

    def _create_node_with_resources_and_labels(self, *arguments):
        own = partial(parameter.RayParams, runtime_env_dir_name=uuid.uuid4().hex)
        with self.lock, mock.patch.object(parameter, "RayParams", own):
            super()._create_node_with_resources_and_labels(*arguments)

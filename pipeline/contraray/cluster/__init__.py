"""Ray: starting it, preparing on Ray Data, training on Ray Train. Only this package imports it."""

from contraray.environment import set_private_defaults

set_private_defaults()

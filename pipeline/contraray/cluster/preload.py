"""Imported first by each worker of an embedded Ray."""

from contraray.environment import collect_garbage_less_often

collect_garbage_less_often()

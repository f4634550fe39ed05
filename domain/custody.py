from brainloop.domain.retention import *  # noqa: F403

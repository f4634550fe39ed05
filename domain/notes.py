from brainloop.domain.signed_notes import *  # noqa: F403

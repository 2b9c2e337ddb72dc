"""Forget the agents that an earlier run installed, so that this run tests the newest."""

from tests.support.machine import forget_agents

forget_agents()

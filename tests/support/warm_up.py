"""Build the image and install the newest agents, before tests that run side by side all wait for that."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.machine import RUNTIMES, forget_agents, installed_agents

forget_agents()
with ThreadPoolExecutor() as threads:
    list(threads.map(installed_agents, RUNTIMES))

"""Build the image and install the newest agents, before tests that run side by side all wait for that.

usage: warm_up RUNTIME...
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.machine import forget_agents, installed_agents

for runtime in sys.argv[1:]:
    forget_agents(runtime)
with ThreadPoolExecutor() as threads:
    list(threads.map(installed_agents, sys.argv[1:]))

"""The coding agents. Each has one module here, with its record."""

from aibox.agents.inside import claude, codex, gemini

AGENTS = {agent.name: agent for agent in (claude.AGENT, codex.AGENT, gemini.AGENT)}
VARIABLES = tuple(prefix for agent in AGENTS.values() for prefix in agent.variables)

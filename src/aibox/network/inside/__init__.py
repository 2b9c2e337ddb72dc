"""The gateway: a container beside a sandbox, where Squid applies the allowlist and a relay adds API keys."""

# The scripted model, for tests on an engine outside the lab. pytest-docker starts it.
services:
  model:
    image: node:24-bookworm
    init: true
    command: ["python3", "/model.py", "0.0.0.0", "8098"]
    volumes: ["./model.py:/model.py:ro", "./gemini_api.py:/gemini_api.py:ro"]
    network_mode: bridge
    ports: ["${MODEL_ADDRESS}::8098"]

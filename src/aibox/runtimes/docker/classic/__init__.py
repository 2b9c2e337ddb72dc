"""Build with Docker's classic builder, the only one that can run steps on a network of ours."""

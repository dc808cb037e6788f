"""What is particular to one family of probes: its models, its tools and its views."""

"""Makes models: from probes' samples, or from published figures."""

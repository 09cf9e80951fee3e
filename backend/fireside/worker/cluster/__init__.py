"""Replicas of an engine as Ray actors, which look from outside like one engine."""

"""What the verbs do, as functions. `import orchestrator` offers the four that programs need."""

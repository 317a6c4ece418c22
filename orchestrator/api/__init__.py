"""What the verbs do, as functions. `import gridsoak` offers those that programs need."""

"""The inside of a task: attempts, questions, effects and spending, for nodes and effects alike."""

"""The effect as a function of some modifiers, learned from doubly robust scores."""

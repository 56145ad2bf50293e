"""One module per question, each wiring the layers below together."""

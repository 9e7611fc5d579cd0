"""The commands: each module holds a typed config and wires the layers below it."""

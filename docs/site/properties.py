"""A Griffe extension for `Model`, which makes properties by `_shown(name, docstring)`."""

import ast

import griffe


class ShownProperties(griffe.Extension):
    def on_attribute_instance(self, *, node, attr, **_):
        match node:
            case ast.Assign(value=ast.Call(func=ast.Name("_shown"), args=[_, ast.Constant(text)])):
                attr.docstring = griffe.Docstring(text, parent=attr)
                attr.labels = {"property"}

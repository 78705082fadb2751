"""Text in any language, with Chinese cut into words. A word is a run of pieces, such as itself and
its characters: views choose among words, and encoders read pieces."""

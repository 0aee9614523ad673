"""The changes that a user asks for by a flag. Unlike a pass, an edit is made in full or not at all."""

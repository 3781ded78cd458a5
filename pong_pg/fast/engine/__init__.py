"""The fast engine: an emulator for Pong alone, which plays exactly as ALE does, but far faster.

It runs the game logic of the cartridge (the ROM) as machine code, and works out what the picture
would show instead of drawing it. docs/engine.md is the introduction. You do not need this package
to understand the learning.
"""

"""What a message is and says: one reader for the simulator, live mail and `import`."""

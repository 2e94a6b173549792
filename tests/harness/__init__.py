"""What the end-to-end tests act and observe with: clients, faults, events and readers."""

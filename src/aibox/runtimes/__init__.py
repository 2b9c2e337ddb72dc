"""What carries out a Plan."""

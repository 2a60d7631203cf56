"""What only remakes or compares the bundled models. It is no part of the wheel."""

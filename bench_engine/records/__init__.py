"""What is stored about an attempt, and its way to the warehouse and back."""

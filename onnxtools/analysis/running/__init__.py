"""`run`: a model on its samples, and what each output holds."""

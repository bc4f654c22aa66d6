"""Training recipes, data sampling, losses, distillation and the optimisation loop."""

"""One module for each family of operators. Importing a module defines its operators."""

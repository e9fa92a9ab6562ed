"""The values that workflow code gives to steps and gets back from them."""

"""The pool of disposable working trees in which agents write and patches are tested."""

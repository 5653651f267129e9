"""The seal on Linux: a seccomp filter hands system calls to a supervisor, within namespaces if those are allowed."""

"""Texts that YAML writers and readers are apt to change."""

CONFIG_FILE = "version: v1\nsharing: \n  timeSlicing:\n\treplicas: 4  # é\n\n---\nflags: {}\n"
AWKWARD = [
    *(CONFIG_FILE, "a\nb", "a\nb\n\n\n", "\n", "\n a\n", "\n\na", "  a\nb\n", "\ta\nb\n", "a\n  \n", "a\n...\n"),
    *("a\r\nb\r\n", "a\x85b", "a\u2028b\n", "\ufeffa", "a\x1b[0m\u202e", "😀\n", "long " * 40, " a ", "", "#a", "a: b"),
    *("on", "Off", "y", "N", "null", "~", "true", "1e3", "1E+3", ".5", "0o7", "007", "0x1f", "1_000", "550.90"),
    *("12:30", "2026-1-2", "=", "<<", "[a]", "{a}", "*a", "!a", "-", "---"),
]
PIECES = [*"\n\n\n  \t\r#:-|>'\"\\é", "a", "b: c", "1", "e3", "---", "...", "\x85", "\xa0"]

# Has Doxygen read the headers' plain comments. No line moves.

/NOLINT|\/\* ----|^#(endif|include)/b
# What opens a header is about the whole file.
1s@^(///|/\*) @\1 \\file \\ilinebr @
s@^(\s*)/\* @\1/** @
s@([;,] +)/\* (.*\*/)$@\1/**< \2@
s@(= [0-9]+ +)/\* (.*\*/)$@\1/**< \2@
# A name in angle brackets is no HTML tag.
/\/\/\/|\/\*|^ +\* /s@(^|[ "_.])<([a-z][a-z_/.]*)>@\1\\<\2\\>@g

format_version: 1
label: clicked
dense:
  price: {transform: log1p}
categorical:
  user: {}
  friends: {length: 2, vocabulary_of: user}
columns:
  request: {}

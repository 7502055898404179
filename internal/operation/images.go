package operation

var imageOperations = []*Operation{}

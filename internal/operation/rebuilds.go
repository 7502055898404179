package operation

var rebuildOperations = []*Operation{}

package operation

var snapshotOperations = []*Operation{}

package operation

var backupOperations = []*Operation{}

package simcloud_test

var backupScenarios = []scenario{}

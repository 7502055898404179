package simcloud_test

var snapshotScenarios = []scenario{}

package simcloud_test

var rebuildScenarios = []scenario{}

package simcloud_test

var imageScenarios = []scenario{}

package conductor

func (s *services) addFailover() {}

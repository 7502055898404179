package conductor

func (s *services) addStandbys() {}
